"""When an answer is right, scores from saved predictions, and the paper's own figures."""
