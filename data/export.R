# Writes the bundled data sets. Run from the project's root: Rscript data/export.R
sources <- c(
  sleepstudy = "lme4", Pastes = "lme4", cbpp = "lme4", Penicillin = "lme4",
  Orange = "datasets", Theoph = "datasets", Loblolly = "datasets", CO2 = "datasets",
  ScotsSec = "mlmRev", Mmmec = "mlmRev", Ovary = "nlme", BodyWeight = "nlme"
)
for (name in names(sources)) {
  data(list = name, package = sources[[name]])
  table <- as.data.frame(get(name))
  write.csv(table, file.path("data", paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}

# Sets that only the tests read.
for_tests <- function(name, package, columns) {
  data(list = name, package = package)
  path <- file.path("tests", "reference", "tables", paste0(name, ".csv.gz"))
  write.csv(get(name)[columns], gzfile(path), row.names = FALSE, quote = FALSE)
}
for_tests("VerbAgg", "lme4", c("r2", "Anger", "Gender", "btype", "situ", "id", "item"))
for_tests("Owls", "glmmTMB", c("Nest", "FoodTreatment", "SiblingNegotiation", "BroodSize"))
for_tests("egsingle", "mlmRev", c("math", "year", "childid", "schoolid"))
