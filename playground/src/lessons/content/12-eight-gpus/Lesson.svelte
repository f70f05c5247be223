<script lang="ts" module>
  export const title = "From a tab to eight GPUs";
  export const summary = "Split a batch without changing its gradient, and take your run to a server.";
</script>

<script lang="ts">
  import { route } from "../../../shell/route.svelte.ts";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  The gradient of a sum is the sum of the gradients. So eight GPUs, called <em>ranks</em> (no relation to LoRA's rank),
  can each hold a copy of the model and take a part of the batch, a <em>shard</em>. They add their gradients together,
  in an <em>all-reduce</em>, which leaves each with the sum, and all make the same update. That is
  <em>data parallelism</em>, which PyTorch calls DDP, for distributed data parallel.
</p>
<PyTorch
  code={`
    import torch.distributed as dist
    dist.init_process_group()  # torchrun starts a process for each rank
    ddp = nn.parallel.DistributedDataParallel(model)
  `}
/>
<p>
  There is one trap. The loss is a mean over tokens, and shards hold different numbers of them. If each rank takes its
  own mean and those are averaged, a token of a short row counts for more than a token of a long one. Each rank must
  divide by the count of the <em>whole</em> batch:
</p>
<Formula block tex={String.raw`\frac{\sum_r S_r}{\sum_r n_r} \ne \frac18 \sum_r \frac{S_r}{n_r}`} />
<p>
  Here <Formula tex="S_r" /> is the summed loss of rank <Formula tex="r" />, over its <Formula tex="n_r" /> tokens. Your
  one GPU plays all eight in turn, with a model that predicts each byte from the one before.
</p>
<Cell name="example" label="Eight shards of a batch" />
<p>The first error is only rounding. The second raises no alarm: the model trains, on another loss than you meant.</p>
<PyTorch
  code={`
    loss_sum = F.cross_entropy(ddp(inputs), targets, reduction="sum")
    tokens = torch.tensor(len(targets), device=targets.device)
    dist.all_reduce(tokens)  # now the whole batch's count
    ranks = dist.get_world_size()  # DDP divides the gradients' sum by this
    (loss_sum / tokens * ranks).backward()
  `}
/>
<h2>When the copies do not fit</h2>
<p>
  With AdamW in f32, a parameter takes 16 bytes: 4 for itself, 4 for its gradient and 8 for the optimizer state, two
  running averages. Eight copies of all that are wasteful, so <em>ZeRO</em>, the zero redundancy optimizer, gives each
  rank an eighth: of the averages in stage 1, also of the gradients in stage 2, and also of the weights in stage 3, as
  PyTorch's FSDP (fully sharded data parallel) does. The price is more traffic between the ranks.
</p>
<PyTorch
  code={`
    from torch.distributed.fsdp import fully_shard
    fully_shard(large_model)  # stage 3, in place of DDP
  `}
/>
<p>
  The rest of the memory is mostly <em>activations</em>: the forward pass's results, kept for the backward pass. The
  library plans a step's memory without running it. This divides up such a plan, and leaves out the buffers that the
  traffic needs.
</p>
<Cell name="memory" label="Memory under ZeRO" cpu />
<h2>Take your run along</h2>
<p>
  A server runs the same graphs and the same WGSL as this tab. Download a run as a zip under
  <a href={route.to("runs")}>Runs</a>, and put it in a clone of shadergrad's repository there. These lines install the
  <em>runner</em>, its command for training, and continue a zip called <code>run.zip</code>. With eight GPUs, add
  <code>--gpus 8</code>. A run that has finished also needs a larger <code>--max-steps</code>.
</p>
<p><code>npm ci</code><br><code>npx runner --resume run.zip</code></p>
<Exercise>
  <p>
    Each rank reports the gradient of its own mean loss, and its number of tokens. Combine them into the gradient of the
    whole batch's mean.
  </p>
  {#snippet hint()}
    Multiply each gradient by its count, which gives the gradient of that rank's sum. Add those, and divide once by all
    the tokens.
  {/snippet}
</Exercise>
