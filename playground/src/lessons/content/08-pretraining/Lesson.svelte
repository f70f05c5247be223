<script lang="ts" module>
  export const title = "Pretraining";
  export const summary = "From random weights to words, by guessing the next token.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  A language model gives a probability to each token that could come next. <em>Pretraining</em>, the first and longest
  stage of its training, shows it <em>windows</em> of plain text, each a stretch of consecutive tokens. Its loss is the
  cross-entropy, the mean surprise at the tokens that really came. The text is its own answer key, so nobody has to
  label it.
</p>
<Formula block tex={String.raw`L = -\frac1n \sum_{t} \ln p(x_{t+1} \mid x_1, \dots, x_t)`} />
<PyTorch
  code={`
    logits = model(windows[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
  `}
/>
<p>
  A model begins with a <em>random initialization</em>. Such weights spread their bets over all 256 bytes, so the loss
  starts near <Formula tex={String.raw`\ln 256 = 5.55`} />. This trains <code>nano</code>, a Llama of two blocks, on
  generated reviews. It is the same loop that trains on a server, and nothing that it writes is kept among your runs.
</p>
<p>
  The learning rate follows a <em>schedule</em>. It rises from 0 during the <em>warm-up</em>, while AdamW's averages are
  still poor, and then falls, so that the weights settle. Now and then the model writes a <em>sample</em>: it continues
  a given start, the <em>prompt</em>, by drawing each token at random with the probability that it gave it. The logits
  are first divided by a <em>temperature</em>: a low one favours the likeliest tokens, and 0 stands for greedy decoding.
</p>
<PyTorch
  code={`
    rate = lambda step: min(step / 40, (180 - step) / 140)  # as a share of lr
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    optimizer.step()
    scheduler.step()  # sets the next step's rate
    token = torch.multinomial((logits[0, -1] / temperature).softmax(dim=-1), 1)
  `}
/>
<Cell name="example" label="Pretraining nano" />
<p>
  The loss first drops as the model learns which bytes are common, and then more slowly as it learns to spell.
  <Formula tex="e^L" /> is the <em>perplexity</em>: the number of equally likely tokens that it might as well be
  choosing among. Give it 600 steps and read the samples again, or train on <code>await mobyDick()</code>, from
  <code>"lesson"</code>, and see how much harder real prose is.
</p>
<p>
  A model can also lower its loss by learning its text by heart, which is <em>overfitting</em>. So some text is kept out
  of training, and the loss on that is the <em>validation loss</em>. When it rises while the training loss falls, the
  model is overfitting.
</p>
<PyTorch
  code={`
    with torch.no_grad():  # nothing is learned from this text
        guesses = model(held_out[:, :-1]).flatten(0, 1)
        validation_loss = F.cross_entropy(guesses, held_out[:, 1:].flatten())
    perplexity = validation_loss.exp()
  `}
/>
<Exercise>
  <p>
    The learning rate is the setting that matters most. Too low, and nothing happens. Too high, and each step wrecks
    what the last one built. Find one that takes the validation loss from random initialization to below 2.7 in 60
    steps.
  </p>
  {#snippet hint()}
    Search by factors of ten, not by small changes. A model this small takes a rate that would ruin a large one: go past
    0.001.
  {/snippet}
</Exercise>
