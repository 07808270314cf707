# Action recognition from HoG and MBH cuboids sampled from the shipped detector: 500 words, χ² MKL.
task: actions
saliency: detector
features: [cuboids]
cuboids:
  per_frame: 40
  grids: [[2, 2, 1], [2, 2, 2], [3, 3, 2]]
encoding:
  kind: words
  words: 500
classifier:
  kernel: chi2
  weights: mkl
