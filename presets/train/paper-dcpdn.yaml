format_version: 1
description: DCPDN at 512 px, its parts apart and then together. Give it a paper-dcpdn dataset.
task: enhancement
model: {name: dcpdn}
data: {size: 512, zoom: [1, 1]}
# The paper's batch is "the full training set", which no GPU holds; the length of each stage is ours too.
batch_size: 8
dcpdn: {apart_share: 0.5, l2_weight: 1, gradient_weight: 0.5, feature_weight: 0.8, adversarial_weight: 0.25}
optimizer: {name: adam, lr: 2.0e-3, weight_decay: 0, clip_norm: 0}
schedule: {steps: 40000}
validations: 20
