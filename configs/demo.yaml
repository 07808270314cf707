# Trains the detector and then the classifier on a small synthetic data set with simulated gaze.
# `train` uses it when given neither --config nor --data.
task: actions
data: synthetic
out: runs/demo
saliency: detector
fit_saliency: true
detector:
  mirror: false
encoding:
  words: 100
