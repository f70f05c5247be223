<script lang="ts" module>
  export const title = "DPO and beta";
  export const summary = "Learn from which of two answers is better, and choose how far to move.";
</script>

<script lang="ts">
  import { route } from "../../../shell/route.svelte.ts";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  It is often easier to say which of two answers is better than to write a good one.
  <em>Direct preference optimization</em> (DPO) learns from such pairs, of a <em>chosen</em> and a <em>rejected</em>
  answer. The probability of an answer <Formula tex="y" /> to a prompt <Formula tex="x" /> is the product of its tokens'
  probabilities. That is tiny, so code works with its logarithm, the <em>log-probability</em>, which is a sum.
</p>
<PyTorch
  code={`
    logp = logits.log_softmax(dim=-1).gather(-1, answer[:, None]).sum()
  `}
/>
<p>
  DPO compares the model in training, the <em>policy</em> <Formula tex="\pi" />, with the model as it began, the
  <em>reference</em>. An answer's <em>reward</em> is how much likelier it has become, times a setting called
  <em>beta</em>:
</p>
<Formula block tex={String.raw`r(y) = \beta \ln \frac{\pi(y \mid x)}{\pi_\text{ref}(y \mid x)}`} />
<p>
  The loss asks that the chosen answer's reward be above the rejected one's. The sigmoid,
  <Formula tex={String.raw`\sigma`} />, turns their gap, the <em>margin</em>, into the probability that the chosen
  answer wins. At first both are 0, so the loss starts at <Formula tex={String.raw`\ln 2 = 0.693`} />.
</p>
<Formula block tex={String.raw`L = -\ln \sigma\big(r(y_\text{chosen}) - r(y_\text{rejected})\big)`} />
<PyTorch
  code={`
    margin = beta * ((chosen - ref_chosen) - (rejected - ref_rejected))
    loss = -F.logsigmoid(margin).mean()
  `}
/>
<p>
  With a large <Formula tex="\beta" />, a small change in the probabilities is already a large reward, so the loss is
  soon content and the model stays near the reference. With a small one it must move much further. Here the starter
  model learns to prefer praise, once with each.
</p>
<Cell name="example" label="DPO with two betas" />
<p>
  The run with the lower loss is the one that moved less, so losses at different betas cannot be compared. The loss sees
  only the gap, and the bars show how the model widens it: mostly by pushing the rejected answer down. Nothing says
  where that probability should go, so a model that is pushed far enough forgets how to write. Under
  <a href={route.backTo("train")}>Train</a> you can make pairs of your own, and read what each model writes.
</p>
<Exercise>
  <p>Write the loss, as a mean over the pairs. This draft forgets the reference, and beta.</p>
  {#snippet hint()}
    These are logarithms already, so each reward is <code>beta</code> times a difference. Keep
    <code>logSigmoid()</code>: <code>sigmoid().log()</code> takes the logarithm of 0 on a pair that is far wrong.
  {/snippet}
</Exercise>
