# Writes the bundled data sets. Run from the project's root: Rscript data/export.R
sources <- c(
  sleepstudy = "lme4", Pastes = "lme4", cbpp = "lme4",
  Orange = "datasets", Theoph = "datasets", Loblolly = "datasets", CO2 = "datasets",
  ScotsSec = "mlmRev", Mmmec = "mlmRev"
)
for (name in names(sources)) {
  data(list = name, package = sources[[name]])
  write.csv(as.data.frame(get(name)), file.path("data", paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}
