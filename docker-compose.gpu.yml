# Gives the farms the host's NVIDIA GPUs, for methods head and full:
#   RECIPE=cropsdisnet docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
x-gpu: &gpu
  image: cropfed-farm-gpu
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  farm-1:
    <<: *gpu
    build: {target: farm-gpu}
  farm-2: *gpu
  farm-3: *gpu
  farm-4: *gpu
