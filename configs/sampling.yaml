# Compares `actions` with uniform sampling of the same number of points.
task: actions
seeds: 5
rows:
  detector: {saliency: detector}
  uniform: {saliency: uniform}
