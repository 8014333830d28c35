"""What follows from a fitted state: errors, degrees of freedom, predictions, intervals and tests."""
