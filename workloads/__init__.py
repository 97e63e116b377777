"""The layers that the benchmark times and the tests plan and compile. Needs neither PyTorch nor a GPU."""
