format_version: 1
description: The RT-DETR rain paper's fifteen augmentations, then three rains on every original and augmented image.
blend: srgb
splits: {train: 8, val: 2}
conditions:
  none: {}
  # The paper used Albumentations 1.3.0, whose drop counts and lengths differ from those of 2.0.8.
  analytical:
    plain: true
    after:
      - transform: OneOf
        p: 1
        transforms:
          - &rain
            transform: RandomRain
            rain_type: drizzle
            slant_range: [-10, 10]
            drop_length: 20
            drop_width: 1
            drop_color: [200, 200, 200]
            blur_value: 7
            brightness_coefficient: 0.7
            p: 1
          - {<<: *rain, rain_type: heavy}
          - {<<: *rain, rain_type: torrential}
  # Give these their files with --generator and --styles, or leave them out: paper-rtdetr-rain:none,analytical
  cyclegan: {stylize: {method: cyclegan}}
  style-transfer: {stylize: {method: style-transfer}}
augment:
  # Of 5,322 images, 1,000 for each transform and 2,003 mosaics. The paper gives no arguments: these are ours.
  copies:
    affine:
      share: &each 0.1879
      steps: [{transform: Affine, scale: [0.9, 1.1], translate_percent: [-0.1, 0.1], shear: [-10, 10], p: 1}]
    flip: {share: *each, steps: [{transform: HorizontalFlip, p: 1}]}
    perspective: {share: *each, steps: [{transform: Perspective, p: 1}]}
    rotate: {share: *each, steps: [{transform: SafeRotate, limit: [-30, 30], p: 1}]}
    scale: {share: *each, steps: [{transform: RandomScale, scale_limit: [-0.3, 0.3], p: 1}]}
    jitter: {share: *each, steps: [{transform: ColorJitter, hue: [-0.2, 0.2], p: 1}]}
    hue: {share: *each, steps: [{transform: HueSaturationValue, p: 1}]}
    holes: {share: *each, steps: [{transform: CoarseDropout, p: 1}]}
    shadow: {share: *each, steps: [{transform: RandomShadow, p: 1}]}
    flare: {share: *each, steps: [{transform: RandomSunFlare, src_radius: 150, p: 1}]}
    spatter: {share: *each, steps: [{transform: Spatter, p: 1}]}
    noise: {share: *each, steps: [{transform: GaussNoise, std_range: [0.01, 0.03], p: 1}]}
    dropout: {share: *each, steps: [{transform: PixelDropout, p: 1}]}
    blur: {share: *each, steps: [{transform: Blur, p: 1}]}
    mosaic: {share: 0.3764, steps: [{transform: Mosaic, p: 1}]}
