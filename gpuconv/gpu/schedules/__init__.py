"""Each schedule turns a problem into the plans it can run; the planner picks among them."""
