# Dense trajectories alone, with their authors' classifier: word histograms and an averaged χ² kernel.
task: actions
features: [trajectories]
encoding: {words: 1000, sample: 50000}
classifier: {kernel: chi2, weights: equal}
