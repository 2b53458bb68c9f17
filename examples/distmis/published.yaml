# DistMIS's recipe. Set DATA to the folder of its TFRecords, and: nasrun run published.yaml
load_data: {func: distmis.load_records, kwargs: {folder: $DATA}}
search_space: {class: nasrun.search_spaces.UNet3DSpace}
arch_seq: reference
hyperparameters:
  batch_size: 2
  lsr_batch_size: true
  learning_rate: 1e-4
  lsr_learning_rate: true
  num_epochs: 250
  callbacks: {TensorBoard: {histogram_freq: 0}}
loss: soft_dice
metrics: [dice]
objective: val_dice__max
log_dir: runs/distmis
