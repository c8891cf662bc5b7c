#!/usr/bin/env bash
# Every run behind docs/papers.md: benchmarks/papers.sh DATA OUT [PART...]
# DATA is laid out as docs/data-sets.md says. The parts are the functions below; all of them take about an hour
# on two cores.
set -euo pipefail
data=$1 out=$2
shift 2

# The options for one data set and split. Only potato has a groups file.
on() {
  photos=("$data/$1" --split "$2")
  if [ "$1 $2" = "potato grouped" ]; then photos+=(--groups "$data/potato-leaves.csv"); fi
}

rice_centralised() {
  local common=("$data/rice" --recipe rice-paper --partitions centralised --splits random,grouped --set val_share=0.1)
  cropfed compare "${common[@]}" --out "$out/rice-4" --rounds 30 \
    --models densenet201,efficientnetb3,inceptionresnetv2,mobilenetv2,vgg16
  cropfed compare "${common[@]}" --out "$out/rice-4-cnn" --rounds 6 --models ricecnn \
    --set optimiser=adam --set learning_rate=0.001 --set label_smoothing=0
}

rice_federated() {
  cropfed compare "$data/rice" --out "$out/rice-5" --recipe rice-paper --epochs 3 \
    --models efficientnetb3,mobilenetv2 --partitions iid,dirichlet,centralised --splits random,grouped
}

potato() {
  for split in random grouped; do
    on potato $split
    cropfed train "${photos[@]}" --out "$out/potato-$split" --recipe potato-paper --size 64
  done
}

potato_folds() {
  for split in random grouped; do
    on potato $split
    cropfed train "${photos[@]}" --out "$out/potato-folds-$split" --recipe potato-paper --size 48 --rounds 30 --folds 5
  done
}

cropsdisnet() {
  for crop in potato corn; do
    for split in random grouped; do
      on $crop $split
      local common=("${photos[@]}" --recipe cropsdisnet --size 50)
      cropfed train "${common[@]}" --out "$out/$crop-$split-plain" --rounds 10 --set noise_multiplier=0 --set batch_size=32
      cropfed train "${common[@]}" --out "$out/$crop-$split-private" --rounds 6
    done
  done
  on potato random
  cropfed simulate "${photos[@]}" --out "$out/potato-random-federated" --recipe cropsdisnet --size 50 --rounds 6 --no-baselines
}

cropsdisnet_baselines() {
  for crop in potato corn; do
    for split in random grouped; do
      on $crop $split
      local common=("${photos[@]}" --recipe cropsdisnet-baselines --partitions centralised --rounds 1)
      cropfed compare "${common[@]}" --out "$out/$crop-$split-vgg" --models vgg16 --size 48
      cropfed compare "${common[@]}" --out "$out/$crop-$split-inception" --models inceptionresnetv2 --size 75
    done
  done
}

for part in ${@:-rice_centralised rice_federated potato potato_folds cropsdisnet cropsdisnet_baselines}; do
  "$part"
done
