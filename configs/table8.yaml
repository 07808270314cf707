# Actions in the Eye, Table 8 (top): second-order pooling over ten seeds, on Hollywood-2.
# Pass the paper's gaze data as --gaze.
task: actions
saliency: detector
fit_saliency: true
cuboids:
  per_frame: harris
  # The paper does not list its seven grids; these are gazenet's choice.
  grids: [[1, 1, 1], [2, 2, 1], [3, 3, 1], [1, 1, 2], [2, 2, 2], [3, 3, 2], [2, 2, 3]]
video: {size: 608}
detector: {examples: 1000000}
seeds: 10
encoding: {kind: o2p}
classifier: {weights: equal}
rows:
  harris: {cuboids.operator: harris}
  uniform: {saliency: uniform}
  center: {saliency: center}
  detector: {saliency: detector}
  human: {saliency: human}
published:
  harris:
    {AnswerPhone: 17.8, DriveCar: 87.7, Eat: 37.4, FightPerson: 69.9, GetOutCar: 43.6, HandShake: 22.4,
     HugPerson: 22.3, Kiss: 58.8, Run: 76.2, SitDown: 56.2, SitUp: 28.9, StandUp: 63.5, mean: 48.7}
  uniform:
    {AnswerPhone: 20.1, DriveCar: 89.7, Eat: 26.9, FightPerson: 62.9, GetOutCar: 51.0, HandShake: 37.6,
     HugPerson: 27.3, Kiss: 61.9, Run: 75.8, SitDown: 61.1, SitUp: 19.9, StandUp: 65.0, mean: 49.9}
  center:
    {AnswerPhone: 19.1, DriveCar: 90.2, Eat: 27.5, FightPerson: 65.8, GetOutCar: 51.3, HandShake: 38.7,
     HugPerson: 28.4, Kiss: 61.3, Run: 78.0, SitDown: 63.6, SitUp: 20.5, StandUp: 66.8, mean: 50.9}
  detector:
    {AnswerPhone: 26.4, DriveCar: 91.9, Eat: 31.0, FightPerson: 66.1, GetOutCar: 58.9, HandShake: 40.1,
     HugPerson: 29.0, Kiss: 64.8, Run: 82.1, SitDown: 69.1, SitUp: 29.2, StandUp: 67.9, mean: 54.7}
  human:
    {AnswerPhone: 25.2, DriveCar: 91.7, Eat: 36.0, FightPerson: 73.0, GetOutCar: 55.9, HandShake: 36.9,
     HugPerson: 37.6, Kiss: 65.2, Run: 82.9, SitDown: 61.2, SitUp: 26.6, StandUp: 61.8, mean: 54.5}
