<script lang="ts" module>
  export const title = "GRPO";
  export const summary = "Sample a group of answers, score them, and make the better ones likelier.";
</script>

<script lang="ts">
  import { route } from "../../../shell/route.svelte.ts";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  For a sum or a program, you may have no good answers to show, and yet be able to check one.
  <em>Reinforcement learning</em> needs no more than that. The policy samples completions, and a
  <em>reward function</em> gives each a number, its reward: here 1 if it is right, and 0 if not.
  <em>Group relative policy optimization</em> (GRPO) is a simple way to learn from those, and is used to teach models to
  reason. The names below are those of <em>TRL</em>, Hugging Face's library of trainers.
</p>
<h2>Groups and advantages</h2>
<p>
  A reward means little by itself, since some prompts are easy. So GRPO samples a <em>group</em> of completions for each
  prompt, <code>num_generations</code> of them. A completion's <em>advantage</em> is how far its reward lies above the
  group's mean, in units of the group's <em>standard deviation</em>, the usual distance from that mean:
</p>
<Formula block tex={String.raw`A_i = \frac{r_i - \operatorname{mean}(r)}{\operatorname{std}(r) + 10^{-4}}`} />
<PyTorch
  code={`
    centred = rewards - rewards.mean(dim=1, keepdim=True)  # a row for each group
    advantages = centred / (rewards.std(dim=1, keepdim=True) + 1e-4)
  `}
/>
<p>
  A group that is all right, or all wrong, has advantages of 0 and teaches nothing. The model must already succeed now
  and then.
</p>
<h2>The policy gradient</h2>
<p>
  No gradient flows through a random draw, or through the reward function. The <em>policy gradient</em> needs neither:
  it raises the log-probability of each sampled token in proportion to its completion's advantage, and so lowers it
  where that is negative. A token's loss is written with the <em>ratio</em> of its probability now to its probability
  when it was sampled:
</p>
<Formula block tex={String.raw`L = -\rho A, \quad \rho = \pi / \pi_\text{old}`} />
<p>
  Right after sampling, the ratio is 1, but its gradient is that of the log-probability. So the value of this loss says
  little. Watch the reward.
</p>
<PyTorch
  code={`
    ratio = (logps - old_logps).exp()  # at first, old_logps is logps.detach()
    losses = -ratio * advantages
  `}
/>
<p>
  A policy may find a way to score that you did not mean, which is <em>reward hacking</em>, or forget what else it knew.
  The <em>KL divergence</em> measures how far its probabilities have moved from the reference's, and is 0 where they
  agree. An estimate of it from the sampled tokens, times <code>beta</code>, is added to the loss.
</p>
<PyTorch
  code={`
    gap = ref_logps - logps
    kl = (gap.exp() - gap - 1) * ratio  # the tokens were drawn by the old policy
    loss = (losses + beta * kl).mean()
  `}
/>
<p>
  To keep all of this in view, the policy below is only a table of logits, and a completion is one digit. It is never
  shown a right answer.
</p>
<Cell name="example" label="GRPO on eight sums" />
<p>
  The reward starts near 0.1, a blind guess. In the first groups, a lucky digit gets a large advantage, and a row
  without one stays blank. Set <code>beta</code> to 1, and the KL term holds the reward well below 1. Or reward every
  even digit, and the policy learns just that, with no regard for the sum. Under
  <a href={route.to("train", { stage: "grpo" })}>Train</a>, GRPO trains a transformer, on a task or on a reward function
  of your own.
</p>
<h2>Clipping</h2>
<p>
  Sampling is slow, so a trainer may take <code>num_iterations</code> steps on the same groups. The ratio then drifts
  from 1, and the old samples say ever less about the new policy. <em>Clipping</em> takes a token's gradient away once
  its ratio has moved by <code>epsilon</code> in the direction that its advantage asks for. A token that moved the wrong
  way is still pulled back.
</p>
<Formula
  block
  tex={String.raw`L = -\min\big(\rho A,\; \operatorname{clip}(\rho, 1 - \epsilon, 1 + \epsilon)\, A\big)`}
/>
<PyTorch
  code={`
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
    clipped_losses = -torch.min(ratio * advantages, clipped * advantages)
  `}
/>
<p>
  TRL's <code>GRPOTrainer</code> does all of this. By default its <code>num_generations</code> is 8,
  <code>num_iterations</code> 1 and <code>epsilon</code> 0.2, and its <code>beta</code> is 0, which leaves the KL term
  out.
</p>
<Exercise>
  <p>Write the clipped loss of each token. The check tests its value and gradient, for advantages of both signs.</p>
  {#snippet hint()}
    <code>ratio.clamp(low, high)</code> clips, and <code>a.minimum(b)</code> takes the smaller of each two elements.
    Multiply both ratios by the advantages before you compare them, and negate last.
  {/snippet}
</Exercise>
