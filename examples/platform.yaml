# A site's settings. Give it with --platform, or keep it as ~/.config/corehours/platforms/NAME.yaml.
scheduler: slurm
partition: compute
account: climate
launcher: srun --cpu-bind=cores
max_jobs: 500
