"""One `accelerate` loop, and the stages that it trains."""
