# The most accurate config for images: Fisher vectors of dense SIFT and a pretrained backbone,
# weighted by inner cross-validation.
task: scenes
features: [sift, backbone]
encoding: {kind: fisher, words: 32, levels: 1, sample: 30000, iterations: 5}
classifier: {weights: validated, trials: 1}
protocol: {splits: 10, train_share: 0.625}
