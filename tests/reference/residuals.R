# Residual variances by group and serial correlation, by nlme's lme and gls, for tests/test_rism_against_r.py.
# Run from the project's root: Rscript tests/reference/residuals.R
library(nlme)
source("tests/reference/common.R")

set.seed(2)
series <- function(rho, sizes) {
  table <- design(sizes, inner = 2)
  table$t <- ave(table$x, table$g, FUN = function(x) sort(sample(length(x) + 4, length(x))))
  path <- function(t) as.numeric(arima.sim(list(ar = rho), max(t)))[t]
  table$y <- round(table$eta + ave(table$t, table$g, FUN = path), 3)
  table$inner <- round(table$eta + ave(table$t, table$h, FUN = path), 3)
  table$time <- round(table$t + runif(nrow(table), -0.4, 0.4), 2)
  table$minutes <- 60 * table$time
  table[sample(nrow(table)), c("g", "h", "x", "k", "w", "t", "time", "minutes", "y", "inner")]
}
keep("persistent", series(0.7, sample(1:20, 18, TRUE)))
keep("alternating", series(-0.6, sample(6:20, 15, TRUE)))
keep("one_series", series(0.7, 80))
keep("one_alternating", series(-0.6, 80))
scattered <- function(sizes) {
  table <- design(sizes, spread = 0.6)
  table$y <- round(table$eta + rnorm(nrow(table)) * rep(exp(rnorm(length(sizes), 0, 0.6)), sizes), 3)
  table[c("g", "h", "x", "k", "y")]
}
keep("scattered", scattered(sample(8:25, 8, TRUE)))
keep("scattered_tiny", scattered(c(2, 2, 3, 3, 4, 12, 15, 20)))

case <- function(table, formula, options, fixed, random = NULL, ...) {
  fit <- function(method) {
    settings <- list(fixed, read(table), method = method, ...)
    fit <- if (is.null(random)) do.call(gls, settings) else best(function(optimiser) {
      control <- lmeControl(maxIter = 500, msMaxIter = 500, msMaxEval = 2000, opt = optimiser)
      do.call(lme, c(settings, list(random = random, control = control)))
    }, c("nlminb", "optim"))
    parts <- fit$modelStruct
    estimates <- summary(fit)$tTable
    ratios <- if (inherits(parts$varStruct, "varIdent")) coef(parts$varStruct, unconstrained = FALSE, allCoef = TRUE)
    list(
      llf = as.numeric(logLik(fit)), parameters = attr(logLik(fit), "df"), terms = I(rownames(estimates)),
      fixed = I(unname(estimates[, 1])), se = I(unname(sqrt(diag(vcov(fit))))), sigma = fit$sigma,
      components = if (is.null(random)) list() else components(lapply(as.matrix(parts$reStruct), `*`, fit$sigma^2)),
      noise = c(
        if (is.null(ratios)) list(sigma = fit$sigma) else as.list(setNames(fit$sigma * ratios, paste0("sigma[", names(ratios), "]"))),
        if (!is.null(parts$corStruct)) list(rho = unname(coef(parts$corStruct, unconstrained = FALSE)))
      )
    )
  }
  list(table = table, formula = formula, options = options, ml = fit("ML"), reml = fit("REML"))
}
by_group <- list(variance = "group")
own <- varIdent(form = ~ 1 | g)

store("residuals", packages = "nlme", list(
  ovary = case(
    "Ovary", "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (1 | Mare)", list(serial = "Time"),
    follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time), ~ 1 | Mare, correlation = corCAR1(form = ~Time)
  ),
  bodyweight = case(
    "BodyWeight", "weight ~ Time + (Time | Rat)", list(serial = "Time"),
    weight ~ Time, ~ Time | Rat, correlation = corCAR1(0.8, form = ~Time)
  ),
  gaps = case("persistent", "y ~ x + k + (1 | g)", list(serial = "t"), y ~ x + k, ~ 1 | g, correlation = corAR1(0.3, form = ~t)),
  continuous = case("persistent", "y ~ x + (x | g)", list(serial = "time"), y ~ x, ~ x | g, correlation = corCAR1(form = ~time)),
  other_units = case("persistent", "y ~ x + (1 | g)", list(serial = "minutes"), y ~ x, ~ 1 | g, correlation = corCAR1(0.99, form = ~minutes)),
  nested = case("persistent", "inner ~ x + (1 | g) + (1 | h)", list(serial = "t"), inner ~ x, ~ 1 | g / h, correlation = corAR1(0.3, form = ~t)),
  weighted = case(
    "persistent", "y ~ x + (1 | g)", list(serial = "time", weights = "w"), y ~ x, ~ 1 | g,
    correlation = corCAR1(form = ~time), weights = varFixed(~ I(1 / w))
  ),
  negative = case("alternating", "y ~ x + (1 | g)", list(serial = "t"), y ~ x, ~ 1 | g, correlation = corAR1(-0.3, form = ~t)),
  negative_nested = case("alternating", "inner ~ x + (1 | g) + (1 | h)", list(serial = "t"), inner ~ x, ~ 1 | g / h, correlation = corAR1(-0.3, form = ~t)),
  no_groups = case("one_series", "y ~ x", list(serial = "time"), y ~ x, correlation = corCAR1(form = ~time)),
  no_groups_negative = case("one_alternating", "y ~ x", list(serial = "t"), y ~ x, correlation = corAR1(-0.3, form = ~t)),
  by_group = case("scattered", "y ~ x + k + (1 | g)", by_group, y ~ x + k, ~ 1 | g, weights = own),
  by_group_slopes = case("sleepstudy", "Reaction ~ Days + (Days | Subject)", by_group, Reaction ~ Days, ~ Days | Subject, weights = varIdent(form = ~ 1 | Subject)),
  by_tiny_group = case("scattered_tiny", "y ~ x + (1 | g)", by_group, y ~ x, ~ 1 | g, weights = own),
  by_group_serial = case("alternating", "y ~ x + (1 | g)", c(by_group, serial = "t"), y ~ x, ~ 1 | g, weights = own, correlation = corAR1(-0.3, form = ~t))
))
