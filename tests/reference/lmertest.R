# Linear mixed models by ML and by REML, with Satterthwaite's degrees of freedom, for tests/test_rism_against_r.py.
# Run from the project's root: Rscript tests/reference/lmertest.R
suppressMessages(library(lmerTest))
source("tests/reference/common.R")

set.seed(1)
gaussian <- function(table) transform(table, y = round(eta + rnorm(nrow(table), 0, 0.7 / sqrt(w)), 3), eta = NULL)
keep("uneven", gaussian(design(sample(2:28, 20, TRUE), across = 8)))
keep("few", gaussian(design(c(4, 9, 14, 25))))
keep("sparse", gaussian(design(sample(1:4, 40, TRUE))))
keep("alike", gaussian(design(rep(8, 8), spread = 0)))
wide <- gaussian(design(rep(20, 25)))
keep("wide", transform(wide, many = sprintf("m%03d", sample(rep(1:100, 5)))))

case <- function(table, formula, weights = NULL) {
  data <- read(table)
  data$.weights <- if (is.null(weights)) 1 else data[[weights]]
  fit <- function(reml) best(function(optimiser) {
    lmer(as.formula(formula), data, REML = reml, weights = .weights, control = lmerControl(optimizer = optimiser))
  })
  ml <- fit(FALSE)
  reml <- fit(TRUE)
  rows <- round(seq(1, nrow(data), length.out = 8))
  first <- function(table) list(groups = rownames(table)[1:3], columns = I(names(table)), values = unname(as.matrix(table[1:3, , drop = FALSE])))
  list(
    table = table, formula = formula, weights = weights, reml = from_lme4(reml), ml = from_lme4(ml),
    df = I(unname(coef(summary(reml))[, "df"])), rows = rows - 1, fitted = unname(fitted(ml)[rows]),
    population = unname(predict(ml, re.form = NA)[rows]), ranef = lapply(ranef(ml), first), coef = lapply(coef(ml), first)
  )
}

store("lmertest", packages = c("lme4", "lmerTest"), list(
  sleepstudy = case("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  scotssec = case("ScotsSec", "attain ~ verbal*sex + (1 | primary) + (1 | second)"),
  egsingle = case("egsingle", "math ~ year + (1 | childid) + (year | schoolid)"),
  penicillin = case("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
  pastes = case("Pastes", "strength ~ 1 + (1 | batch) + (1 | batch:cask)"),
  bodyweight = case("BodyWeight", "weight ~ Time*factor(Diet) + (Time | Rat)"),
  unbalanced = case("uneven", "y ~ x + z + (1 | g)"),
  two_slopes = case("uneven", "y ~ x + z + (x + z | g)"),
  uncorrelated = case("uneven", "y ~ x + z + (x + z || g)"),
  crossed = case("uneven", "y ~ x + f + (1 | g) + (1 | c)"),
  crossed_slopes = case("uneven", "y ~ x + (x | g) + (x | c)"),
  nested = case("uneven", "y ~ x + k + (1 | g) + (1 | h)"),
  nested_slopes = case("uneven", "y ~ x + z + (x | g) + (z | h)"),
  nested_and_crossed = case("uneven", "y ~ x + arm + (x | g) + (1 | h) + (1 | c)"),
  interaction_level = case("uneven", "y ~ f + (1 | g) + (1 | g:f)"),
  factor_slopes = case("uneven", "y ~ f + x + (f | g)"),
  factor_cells = case("uneven", "y ~ 0 + f + x + (0 + f | g)"),
  slope_alone = case("uneven", "y ~ x + (0 + x | g)"),
  no_intercept = case("uneven", "y ~ 0 + x + (1 | g)"),
  slope_without_fixed = case("uneven", "y ~ z + (x | g)"),
  group_predictors = case("uneven", "y ~ x*arm + k + (x | g)"),
  weights = case("uneven", "y ~ x + k + (x | g)", "w"),
  crossed_weights = case("uneven", "y ~ x + (1 | g) + (1 | c)", "w"),
  offset = case("uneven", "y ~ x + offset(o) + (x | g)"),
  poly = case("uneven", "y ~ poly(z, 3) + (1 | g)"),
  powers = case("uneven", "y ~ (x + z + k)^2 + I(x^2) + (1 | g)"),
  uncentred = case("uneven", "y ~ year + I(x + 50) + (I(x + 5) | g)"),
  four_groups = case("few", "y ~ x + k + (1 | g)"),
  four_groups_slopes = case("few", "y ~ x + (x | g)"),
  tiny_groups = case("sparse", "y ~ x + arm + (1 | g)"),
  tiny_groups_crossed = case("sparse", "y ~ x + (1 | g) + (1 | c)"),
  singular_intercept = case("alike", "y ~ x + k + (1 | g) + (1 | c)"),
  singular_slopes = case("alike", "y ~ x + z + k + (x + z | g)"),
  hundred_levels = case("wide", "y ~ x + many + (x | g)"),
  hundred_levels_crossed = case("wide", "y ~ x + many + (1 | g) + (1 | c)")
))
