# FRNN's recipe. Set DATA to a folder with train/, valid/ and perhaps test/, and:
#   mpiexec -n 4 nasrun run published.yaml --set strategy=multi_worker --resume
load_data: {func: frnn.load_shots, kwargs: {folder: $DATA, warning_ms: 1000}}
preprocessing: {func: nasrun.preprocessing.stdscaler}
search_space: {class: nasrun.search_spaces.RecurrentSpace}
arch_seq: reference
hyperparameters:
  batch_size: 128
  lsr_batch_size: true
  learning_rate: 2e-5
  lsr_learning_rate: true
  max_learning_rate: 0.1
  lr_schedule: {name: exponential, factor: 0.97}
  warmup_steps: 100
  global_clipnorm: 10
  min_steps_per_epoch: 200
  num_epochs: 1000
  resample_factor: 3
  resample_by: frnn.difficulty
loss: hinge
metrics:
  - frnn.shot_auc
  - {name: frnn.shot_auc, lead_ms: 70, record_as: shot_auc_70}
  - {name: frnn.shot_auc, lead_ms: 200, record_as: shot_auc_200}
  - {name: frnn.shot_auc, lead_ms: 500, record_as: shot_auc_500}
  - {name: frnn.shot_auc, lead_ms: 1000, record_as: shot_auc_1000}
objective: val_shot_auc__max
log_dir: runs/frnn
job_id: published
