# Image classification with the spatial pyramid on dense SIFT: 200 words, L = 2.
task: scenes
features: [sift]
encoding:
  words: 200
  levels: 2
  sample: 50000
  iterations: 15
classifier:
  kernel: intersection
protocol:
  splits: 10
  train_share: 0.625  # the paper's 100 training images, if a class has 160
