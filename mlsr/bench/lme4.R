# Export one of lme4's data sets, and time lme4's fit to it by maximum likelihood.
# Arguments: the data set's name, the formula, the family, a CSV file to write, and the repeats.
# Prints the median CPU seconds and the log-likelihood.
suppressPackageStartupMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
model <- as.formula(arguments[2])
rows <- get(arguments[1])[all.vars(model)]
write.csv(rows, arguments[4], row.names = FALSE)

fit <- function() {
  if (arguments[3] == "gaussian") lmer(model, rows, REML = FALSE) else glmer(model, rows, family = arguments[3])
}

seconds <- numeric()
for (run in seq_len(as.integer(arguments[5]))) {
  seconds[run] <- sum(system.time(result <- fit())[c("user.self", "sys.self")])
}
cat(format(c(median(seconds), logLik(result)), digits = 12), "\n")
