# Time R's nlme on one model. Arguments: the model's name, a CSV file with columns y, x and g, and the repeats.
# Prints the median elapsed seconds and the log-likelihood.
library(nlme)
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[2])
rows$g <- factor(rows$g)

fit <- switch(arguments[1],
  orange = function() {
    nlme(y ~ SSlogis(x, a, m, s), rows,
      fixed = a + m + s ~ 1, random = a ~ 1 | g, start = c(a = 190, m = 700, s = 350)
    )
  },
  co2 = function() {
    nlme(y ~ SSasympOff(x, a, r, c), rows,
      fixed = a + r + c ~ 1, random = a + r ~ 1 | g, start = c(a = 32, r = -4.6, c = 43)
    )
  },
  treasury = function() {
    nlme(y ~ a + (b + c) * (1 - exp(-x / t)) * t / x - c * exp(-x / t), rows,
      fixed = a + b + c + t ~ 1, random = a + b + c ~ 1 | g, start = c(a = 3, b = -1.5, c = 2, t = 10)
    )
  }
)

seconds <- numeric()
for (run in seq_len(as.integer(arguments[3]))) {
  seconds[run] <- system.time(result <- fit())[["elapsed"]]
}
cat(format(c(median(seconds), logLik(result)), digits = 12), "\n")
