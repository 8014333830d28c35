# Writes answers.json. Run from this folder: Rscript answers.R
suppressMessages({
  library(lmerTest)
  library(emmeans)
  library(broom.mixed)
})
emm_options(lmer.df = "satterthwaite")
read <- function(name) read.csv(file.path("..", "..", "..", "data", paste0(name, ".csv")))
numbers <- function(table, columns) unname(as.matrix(as.data.frame(table)[columns]))
tests <- function(fit) {
  table <- anova(fit)
  list(terms = I(rownames(table)), table = numbers(table, c("F value", "NumDF", "DenDF", "Pr(>F)")))
}
# estimate, se, df, lower, upper, and then the p-value
grid <- function(x) {
  table <- summary(x, infer = TRUE)
  first <- match("SE", names(table)) - 1
  numbers(table, c(first + 0:4, ncol(table)))
}
# Profiling changes the fit that it is given.
limits <- function(fit) unname(confint(update(fit), "theta_", quiet = TRUE))
shares <- function(fit) {
  r2 <- performance::r2(fit)
  unname(c(r2$R2_marginal, r2$R2_conditional, performance::icc(fit)$ICC_adjusted))
}
tables <- function(fit) {
  list(
    glance = as.list(glance(fit)),
    augment = suppressWarnings(as.list(head(augment(fit), 8)[c(".fitted", ".resid", ".hat", ".cooksd", ".fixed", ".mu")])),
    ran_vals = numbers(tidy(fit, "ran_vals", conf.int = TRUE), c("estimate", "std.error", "conf.low", "conf.high"))
  )
}

rats <- lmer(weight ~ Time * Diet + (Time | Rat), transform(read("BodyWeight"), Diet = factor(Diet)),
  control = lmerControl("bobyqa")
)
at_64 <- emmeans(rats, "Diet", at = list(Time = 64))

# Unbalanced, with factors between and within the groups.
plants <- read("CO2")[seq_len(84) %% 5 > 0 & seq_len(84) %% 11 > 0, ]
plants$band <- cut(plants$conc, c(0, 200, 400, 2000), c("a", "b", "c"))
uneven <- function(right, rows = TRUE) do.call(lmer, list(as.formula(paste("uptake ~", right, "+ (1 | Plant)")), plants[rows, ]))
formulas <- c(
  "Type*Treatment*band", "Type*band + Treatment*log(conc)", "poly(conc, 2)*Type",
  "Type + Type:conc", "0 + Type + Treatment"
)
full <- uneven("Type*band + Treatment*log(conc)")
empty <- suppressMessages(uneven("Type*band", plants$Type == "Mississippi" | plants$band != "a"))

sleep <- lme4::lmer(Reaction ~ Days + (Days | Subject), sleepstudy, REML = FALSE)
pastes <- lme4::lmer(strength ~ 1 + (1 | batch / cask), Pastes, REML = FALSE)
plates <- lme4::lmer(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin, REML = FALSE)
herds <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial)
periods <- emmeans(herds, "period")
schools <- lme4::lmer(attain ~ verbal + sex + (1 | primary), read("ScotsSec"))

jsonlite::write_json(
  list(
    rats = list(anova = tests(rats), means = grid(at_64), contrasts = grid(pairs(at_64)), at_mean = grid(emmeans(rats, "Diet"))),
    uneven = sapply(formulas, function(right) tests(uneven(right)), simplify = FALSE),
    # In Type/band, lmerTest tests Type at the reference band; emmeans averages over the bands.
    nested = numbers(joint_tests(uneven("Type*band"))[1, ], c("F.ratio", "df1", "df2")),
    full = list(
      means = grid(suppressMessages(emmeans(full, "band"))),
      within = grid(pairs(emmeans(full, ~ band | Type, at = list(conc = c(100, 500))))),
      bonferroni = grid(pairs(suppressMessages(emmeans(full, "band")), adjust = "bonferroni"))
    ),
    empty = list(means = grid(emmeans(empty, "band")), joint = numbers(joint_tests(empty), c("F.ratio", "df1"))),
    herds = list(
      link = grid(periods), response = grid(update(periods, type = "response")),
      differences = grid(pairs(regrid(periods))), ratios = grid(pairs(periods, type = "response"))
    ),
    limits = lapply(list(sleep = sleep, pastes = pastes, plates = plates, herds = herds), limits),
    shares = lapply(list(sleep = sleep, pastes = pastes, herds = herds, schools = schools), shares),
    broom = lapply(list(sleep = sleep, restricted = update(sleep, REML = TRUE), pastes = pastes, plates = plates, herds = herds), tables),
    ratio = numbers(anova(update(sleep, . ~ . - Days), sleep)[2, ], c("Chisq", "Df", "Pr(>Chisq)"))
  ),
  "answers.json",
  digits = I(7), auto_unbox = TRUE, na = "null"
)
