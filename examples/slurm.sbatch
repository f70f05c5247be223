#!/bin/bash
# The 3B pretraining on 4 nodes of 8 GPUs. Shortly before the job's time is up, the run saves and the job goes back
# into the queue, where the same command resumes it. Submit it from a folder that all nodes share, with the runner's
# further flags:
#
#   sbatch examples/slurm.sbatch --train-data "tokens/train-*.bin" --tokenizer tokens/tokenizer.json
#
# `runner stop runs/pretrain-3b` saves and ends the job for good. After scancel or a failure, submit it again.
# This script has run under Slurm 22.05 on one machine without GPUs, and not on a cluster.

#SBATCH --job-name=pretrain-3b
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must leave time for one step and one checkpoint. With B: it comes to this script.
#SBATCH --signal=B:USR1@900

set -u

# Not npx, which would stand between the signal and the runner. The first path is a project's, the second a clone's.
runner=node_modules/shadergrad/dist/server-runner/main.js
[[ -f $runner ]] || runner=dist/server-runner/main.js

# With a signal, scancel ends nothing. It passes the signal to this job's tasks.
warned=false
trap 'warned=true; scancel --signal=USR1 "$SLURM_JOB_ID"' USR1

# One task for each GPU. 32 x 5 x 2 rows are the same step as the config's 8 x 5 x 8.
# `srun --mpi=list` shows what your site has in place of pmix.
srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  node "$runner" --config examples/pretrain-3b.yaml --gpus "$SLURM_NTASKS" --grad-accum 2 "$@" &
tasks=$!

# A command in the foreground would hold the trap back. The trap cuts a wait short, so the last one gives the status.
while kill -0 "$tasks" 2>/dev/null; do wait "$tasks"; done
wait "$tasks"
status=$?

# 143 is a run that stopped with a checkpoint.
if $warned && ((status == 143)); then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
