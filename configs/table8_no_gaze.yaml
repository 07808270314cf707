# Table 8's comparison on any labeled clips, with the shipped detector and the default grids.
task: actions
cuboids: {per_frame: harris}
seeds: 10
encoding: {kind: o2p}
classifier: {weights: equal}
rows:
  harris: {cuboids.operator: harris}
  uniform: {saliency: uniform}
  center: {saliency: center}
  detector: {saliency: detector}
