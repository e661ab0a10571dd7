train: images/train
val: images/train
names:
  0: car
  1: kite
category_ids:
- 3
- 7
