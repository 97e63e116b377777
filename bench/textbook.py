"""Convolution as a first course writes it, to give the other times a scale."""

import numpy as np


def four_loops(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Stride 1, no padding."""
    filters, _, height, width = weight.shape
    y = np.empty((len(x), filters, x.shape[2] - height + 1, x.shape[3] - width + 1), x.dtype)
    for image in range(y.shape[0]):
        for f in range(filters):
            for row in range(y.shape[2]):
                for column in range(y.shape[3]):
                    window = x[image, :, row : row + height, column : column + width]
                    y[image, f, row, column] = (window * weight[f]).sum()
    return y
