# The defaults of `gazenet analyze`, as a template for your own study.
static:
  samples: 1000
  blur_degrees: 1.5
  skip_ms: 200
areas:
  spread_degrees: 1.5
  link_degrees: 3.0
  gap_ms: 1000
  appearance_change: 0.1
patches:
  radius_degrees: 1.0
  words: 500
