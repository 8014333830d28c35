# Models of other families, by glmmTMB's Laplace approximation, for tests/test_rism_against_r.py.
# Run from the project's root: Rscript tests/reference/families.R
suppressMessages(library(glmmTMB))
source("tests/reference/common.R")

set.seed(3)
responses <- function(table) {
  n <- nrow(table)
  kept <- runif(n) > 0.25
  transform(table,
    count = rpois(n, exp(eta)), yes = rbinom(n, 1, plogis(eta - 0.5)), hits = rbinom(n, 8, plogis(eta - 0.5)),
    amount = signif(rgamma(n, 3, 3 / exp(eta)), 4), padded = kept * rpois(n, exp(eta + 1)),
    spread = rnbinom(n, 2, mu = exp(eta + 1)), padded_spread = kept * rnbinom(n, 3, mu = exp(eta + 1)), eta = NULL
  )
}
keep("counts", responses(design(sample(8:32, 24, TRUE), across = 12, spread = 0.6)))
wide <- design(rep(50, 30), spread = 0.7)
many <- sample(rep(1:100, 15))
wide <- responses(transform(wide, many = sprintf("m%03d", many), eta = eta + rnorm(100, 0, 0.3)[many]))
keep("wide_counts", wide[c("g", "c", "x", "many", "count", "yes")])
keep("large_counts", responses(design(rep(10, 20), spread = 1.5))[c("g", "c", "x", "padded")])

families <- list(poisson = poisson, binomial = binomial, gamma = Gamma("log"), negative_binomial = nbinom2)
case <- function(table, formula, family, zero_inflated = FALSE) {
  data <- read(table)
  if (table == "VerbAgg") data$r2 <- factor(data$r2)
  fit <- glmmTMB(as.formula(formula), data, families[[family]], ziformula = if (zero_inflated) ~1 else ~0)
  noise <- c(
    switch(family, gamma = list(shape = sigma(fit)^-2), negative_binomial = list(size = sigma(fit))),
    if (zero_inflated) list(zero_share = unname(plogis(fixef(fit)$zi)))
  )
  list(table = table, formula = formula, options = list(family = family, zero_inflated = zero_inflated), ml = c(from_tmb(fit), list(noise = noise)))
}

store("families", packages = "glmmTMB", list(
  verbagg = case("VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "binomial"),
  owls = case("Owls", "SiblingNegotiation ~ FoodTreatment + offset(log(BroodSize)) + (1 | Nest)", "negative_binomial", TRUE),
  owls_poisson = case("Owls", "SiblingNegotiation ~ FoodTreatment + offset(log(BroodSize)) + (1 | Nest)", "poisson", TRUE),
  sleepstudy_gamma = case("sleepstudy", "Reaction ~ Days + (1 | Subject)", "gamma"),
  gamma_slopes = case("counts", "amount ~ x + f + (x | g)", "gamma"),
  gamma_crossed = case("counts", "amount ~ x + (1 | g) + (1 | c)", "gamma"),
  gamma_nested = case("counts", "amount ~ x + (1 | g) + (1 | h)", "gamma"),
  poisson_crossed_slopes = case("counts", "count ~ x + offset(o) + (x | g) + (x | c)", "poisson"),
  poisson_nested_slopes = case("counts", "count ~ x + z + (x | g) + (z || h)", "poisson"),
  binary_crossed_slopes = case("counts", "yes ~ x + (x | g) + (1 | c)", "binomial"),
  binomial_crossed_slopes = case("counts", "cbind(hits, 8 - hits) ~ x + arm + (x | g) + (x || c)", "binomial"),
  negative_binomial_crossed = case("counts", "spread ~ x + (x | g) + (1 | c)", "negative_binomial"),
  inflated_poisson_slopes = case("counts", "padded ~ x + (x | g)", "poisson", TRUE),
  inflated_poisson_crossed = case("counts", "padded ~ x + (1 | g) + (1 | c)", "poisson", TRUE),
  inflated_poisson_nested = case("counts", "padded ~ x + (1 | g) + (1 | h)", "poisson", TRUE),
  inflated_large_slopes = case("large_counts", "padded ~ x + (x | g)", "poisson", TRUE),
  inflated_large_crossed = case("large_counts", "padded ~ x + (1 | g) + (1 | c)", "poisson", TRUE),
  inflated_negative_binomial_crossed = case("counts", "padded_spread ~ x + (1 | g) + (1 | c)", "negative_binomial", TRUE),
  binary_hundred_levels = case("wide_counts", "yes ~ x + many + (1 | g)", "binomial"),
  poisson_hundred_levels = case("wide_counts", "count ~ x + many + (1 | g)", "poisson")
))
