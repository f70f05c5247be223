<script lang="ts" module>
  export const title = "SFT and LoRA";
  export const summary = "Teach a trained model to answer your way, by changing few of its numbers.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  <em>Supervised fine-tuning</em> (SFT) goes on training a model, on pairs of a prompt and the answer that you want, its
  <em>completion</em>. The loss is pretraining's, but a <em>loss mask</em> keeps only the answer's tokens as targets:
  the model should learn to reply, not to ask. The answer ends with an <em>end token</em>, which stands for no text. It
  is a target too, or the model would never learn to stop.
</p>
<PyTorch
  code={`
    labels = ids.clone()
    labels[:prompt_length] = -100  # the loss ignores this target
    loss = F.cross_entropy(logits[:-1], labels[1:])
  `}
/>
<p>
  <em>LoRA</em>, or low-rank adaptation, <em>freezes</em> each weight matrix <Formula tex="W" />, so that training
  leaves it alone. It learns a change to it as the product of two thin matrices, which together are a
  <em>LoRA adapter</em>. The length of their short side is the <em>rank</em>, <Formula tex="r" />, and
  <Formula tex={String.raw`\alpha`} /> scales the change:
</p>
<Formula block tex={String.raw`y = x W^\top + \frac{\alpha}{r}\, (x A^\top) B^\top`} />
<p>
  <Formula tex="B" /> starts at zero, so the model starts as it was. For a 4,096 × 4,096 matrix, rank 8 trains 65,536
  numbers in place of 16.8 million, and only those need gradients and optimizer state, AdamW's two averages for each.
  Here the page's starter model, which writes reviews, learns to write them as a pirate.
</p>
<Cell name="example" label="SFT with LoRA" />
<p>Write answers of your own. Then try a rank of 1, and see how much slower the loss falls.</p>
<p>Hugging Face's library PEFT puts such adapters on a model's linear layers:</p>
<PyTorch
  code={`
    from peft import LoraConfig, get_peft_model
    config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")
    model = get_peft_model(model, config)  # freezes all but the adapters
  `}
/>
<Exercise>
  <p>Write the LoRA layer. The check tests its output, and that gradients reach <code>a</code> and <code>b</code>.</p>
  {#snippet hint()}
    Multiply <code>x</code> by <code>a.transpose()</code>, and that by <code>b.transpose()</code>. The rank is
    <code>a.shape[0]</code>.
  {/snippet}
</Exercise>
