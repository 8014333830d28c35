# Fits the models that tests/test_against_r.py compares with, all by maximum likelihood.
# Run from the project's root: Rscript tests/reference/mixed_models.R
suppressMessages({
  library(lme4)
  library(nlme)
})
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))

# Each level, outermost first, has its standard deviations and the random effects of its first three groups.
level <- function(sd, effects) list(sd = I(unname(sd)), groups = rownames(effects)[1:3], effects = unname(as.matrix(effects)[1:3, , drop = FALSE]))
result <- function(fit, sigma, levels, ...) {
  list(
    llf = as.numeric(logLik(fit)), df = attr(logLik(fit), "df"), terms = I(names(fixef(fit))), fixed = I(unname(fixef(fit))),
    se = I(unname(sqrt(diag(as.matrix(vcov(fit)))))), sigma = sigma, levels = unname(levels), ...
  )
}
from_lme4 <- function(fit, ...) {
  levels <- lapply(rev(names(ranef(fit))), function(name) level(attr(VarCorr(fit)[[name]], "stddev"), ranef(fit)[[name]]))
  result(fit, sigma(fit), levels, ...)
}
from_nlme <- function(fit, ...) {
  sd <- sqrt(diag(as.matrix(fit$modelStruct$reStruct[[1]]))) * fit$sigma
  result(fit, fit$sigma, list(level(sd, ranef(fit))), ...)
}

sleep <- read("sleepstudy")
sleep$w <- 1 / (1 + sleep$Days)
mmmec <- read("Mmmec")
orange <- read("Orange")
logistic <- function(...) {
  nlme(circumference ~ A / (1 + exp((m - age) / s)), orange,
    fixed = A + m + s ~ 1, random = A ~ 1 | Tree, start = c(A = 190, m = 720, s = 340), ...
  )
}
by_power <- logistic(weights = varPower())
by_tree <- logistic(weights = varIdent(form = ~ 1 | Tree))
ratios <- coef(by_tree$modelStruct$varStruct, unconstrained = FALSE, allCoef = TRUE)
overdispersed <- glmer.nb(deaths ~ uvb + offset(log(expected)) + (1 | nation), mmmec)

models <- list(
  sleepstudy = from_lme4(lmer(Reaction ~ Days + (Days | Subject), sleep, REML = FALSE)),
  sleepstudy_weighted = from_lme4(lmer(Reaction ~ Days + (Days | Subject), sleep, weights = w, REML = FALSE)),
  scotssec = from_lme4(lmer(attain ~ verbal + (verbal | primary), read("ScotsSec"),
    REML = FALSE, control = lmerControl(optimizer = "bobyqa")
  )),
  pastes = from_lme4(lmer(strength ~ 1 + (1 | batch / cask), read("Pastes"), REML = FALSE)),
  mmmec_poisson = from_lme4(glmer(deaths ~ uvb + offset(log(expected)) + (1 | nation / region), mmmec, poisson)),
  mmmec_negative_binomial = from_lme4(overdispersed, dispersion = getME(overdispersed, "glmer.nb.theta")),
  cbpp = from_lme4(glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), read("cbpp"), binomial)),
  orange = from_nlme(logistic()),
  orange_power = from_nlme(by_power, power = unname(coef(by_power$modelStruct$varStruct, unconstrained = FALSE))),
  orange_by_group = from_nlme(by_tree, sigmas = unname(by_tree$sigma * ratios[order(names(ratios))])),
  loblolly = from_nlme(nlme(height ~ A + (R0 - A) * exp(-exp(lrc) * age), read("Loblolly"),
    fixed = A + R0 + lrc ~ 1, random = A ~ 1 | Seed, start = c(A = 103, R0 = -8.5, lrc = -3.3)
  )),
  co2 = from_nlme(nlme(uptake ~ A * (1 - exp(-exp(lrc) * (conc - c0))), read("CO2"),
    fixed = A + lrc + c0 ~ 1, random = A + lrc ~ 1 | Plant, start = c(A = 32, lrc = -4.6, c0 = 46)
  ))
)
versions <- list(R = as.character(getRversion()), lme4 = packageDescription("lme4")$Version, nlme = packageDescription("nlme")$Version)
jsonlite::write_json(list(versions = versions, models = models), "tests/reference/mixed_models.json",
  auto_unbox = TRUE, digits = I(10), pretty = TRUE
)
