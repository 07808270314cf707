# Compares the coarse-to-fine search with the paper's full grid. metrics.json has each fold's best score
# and number of fits under `searches`.
task: actions
classifier: {norm: 1, folds: 20, trials: 3}
rows:
  coarse to fine: {classifier.search: coarse_to_fine}
  full grid: {classifier.search: full}
