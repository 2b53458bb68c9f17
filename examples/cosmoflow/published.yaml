# CosmoFlow's recipe. Set DATA to the folder that holds train/ and validation/, and RUNS, and:
#   nasrun run published.yaml --resume --fom val_mae
load_data:
  func: cosmoflow.load_records
  kwargs: {folder: $DATA, shape: [128, 128, 128, 4], compression: GZIP, transform: log1p}
search_space: {class: nasrun.search_spaces.CosmoFlowSpace}
arch_seq: reference
hyperparameters:
  batch_size: 4
  lsr_batch_size: true
  optimizer: sgd
  momentum: 0.9
  learning_rate: 1e-3
  base_batch_size: 64
  lr_scaling: linear
  warmup_lr: true
  warmup_epochs: 4
  lr_schedule: {name: table, factors: {32: 0.25, 64: 0.125}}
  num_epochs: 128
  callbacks: {EarlyStopping: {monitor: val_mae, patience: 40}}
loss: mse
metrics: [mae]
objective: -val_mae__min
log_dir: $RUNS/cosmoflow
job_id: published
