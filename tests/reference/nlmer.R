# Fits the curved models that tests/test_against_nlmer.py compares with.
# Run from the project's root: Rscript tests/reference/nlmer.R
suppressMessages(library(lme4))
source("tests/reference/common.R")

set.seed(1)
decay <- expand.grid(x = c(0, 0.5, 1, 2, 3, 4, 6), h = 1:24)
decay$g <- (decay$h - 1) %/% 3 + 1
decay$c <- sample(rep(1:7, 24))
level <- 10 + 2 * rnorm(8)[decay$g]
decay$nested <- round(level * exp(-0.4 * exp(0.3 * rnorm(24)[decay$h]) * decay$x) + rnorm(168, 0, 0.4), 4)
decay$crossed <- round(level * exp(-0.4 * exp(0.3 * rnorm(7)[decay$c]) * decay$x) + rnorm(168, 0, 0.4), 4)
keep("decay", decay)

falling <- deriv(~ A * exp(-exp(k) * x), c("A", "k"), function(x, A, k) NULL)
absorbed <- deriv(
  ~ Dose / exp(V) * exp(ka) / (exp(ka) - exp(ke)) * (exp(-exp(ke) * Time) - exp(-exp(ka) * Time)),
  c("ka", "ke", "V"), function(Dose, Time, ka, ke, V) NULL
)
theoph <- subset(read("Theoph"), Time > 0)
rates <- c(ka = 0.4, ke = -2.5, V = -0.8)
control <- nlmerControl(optimizer = "bobyqa", tolPwrss = 1e-12)
fits <- list(
  orange = nlmer(circumference ~ SSlogis(age, A, m, s) ~ A | Tree, read("Orange"), start = c(A = 200, m = 725, s = 350), control = control),
  theoph = nlmer(conc ~ absorbed(Dose, Time, ka, ke, V) ~ ka + V | Subject, theoph, start = rates, control = control),
  theoph_three = nlmer(conc ~ absorbed(Dose, Time, ka, ke, V) ~ ka + ke + V | Subject, theoph, start = rates, control = control),
  nested = nlmer(nested ~ falling(x, A, k) ~ (A | g) + (k | h), decay, start = c(A = 10, k = -1), control = control),
  crossed = nlmer(crossed ~ falling(x, A, k) ~ (A | g) + (k | c), decay, start = c(A = 10, k = -1), control = control)
)
results <- lapply(fits, function(fit) list(llf = as.numeric(logLik(fit)), fixed = as.list(fixef(fit)), sigma = sigma(fit)))
jsonlite::write_json(results, here("nlmer.json"), auto_unbox = TRUE, digits = I(10), pretty = TRUE)
