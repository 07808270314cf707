# Compares cuboids alone, with a space-time pyramid, and with the frames' SIFT words as scene context.
task: actions
rows:
  cuboids: {}
  space-time pyramid: {encoding.levels: 1, encoding.time_levels: 1}
  scene context: {features: [cuboids, sift]}
