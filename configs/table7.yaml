# Actions in the Eye, Table 7 and Figures 6 and 7: every predictor map, and the six combinations.
# Needs the `detectors` extra. On Hollywood-2, pass the paper's gaze data as --gaze.
task: saliency
fit_saliency: true
truth: {skip_seconds: 0.32, scored_frames: 500}  # 8 frames at 25 fps
detector: {examples: 1000000}
fusion: {train_frames: 500, val_frames: 250}
rows:
  uniform: {saliency: uniform}
  center: {saliency: center}
  human: {saliency: human}
  # A map with several channels is scored as a fusion of them.
  color: {saliency: fusion, fusion.maps: [color]}
  subbands: {saliency: fusion, fusion.maps: [subbands]}
  itti_koch: {saliency: fusion, fusion.maps: [itti_koch]}
  torralba: {saliency: torralba}
  horizon: {saliency: horizon}
  face: {saliency: face}
  car: {saliency: car}
  person: {saliency: person}
  flow: {saliency: flow}
  boundaries: {saliency: boundaries}
  bimodality: {saliency: bimodality}
  harris: {saliency: harris}
  detector: {saliency: detector}
  detector, HoG alone: {saliency: detector, detector.descriptors: [hog]}
  detector, MBH alone: {saliency: detector, detector.descriptors: [mbh]}
  static: {saliency: fusion, fusion.maps: [static]}
  static + center: {saliency: fusion, fusion.maps: [static, center]}
  motion: {saliency: fusion, fusion.maps: [motion]}
  motion + center: {saliency: fusion, fusion.maps: [motion, center]}
  static + motion: {saliency: fusion, fusion.maps: [static, motion]}
  static + motion + center: {saliency: fusion, fusion.maps: [static, motion, center]}
