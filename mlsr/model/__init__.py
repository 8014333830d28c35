"""What a mixed model is: random terms, the families, and the residuals' variance and correlation."""
