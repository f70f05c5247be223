<script lang="ts" module>
  export const title = "The transformer";
  export const summary = "Embeddings, heads, an MLP and a residual stream, built into a GPT that trains.";
</script>

<script lang="ts">
  import { route } from "../../../shell/route.svelte.ts";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  A <em>GPT</em>, or generative pretrained transformer, reads tokens and predicts, at each one, the token that comes
  next. It is a chain of <em>layers</em>: small functions with parameters of their own. There are only a few kinds, and
  you have met most of their arithmetic.
</p>
<h2>Embedding</h2>
<p>
  The embedding turns each token into a vector, whose length is the model's <em>width</em>. Attention's scores ignore
  the order of tokens, so a <em>position embedding</em> adds a vector for each place. Its rows set the
  <em>context length</em>, the most tokens that the model can read. Several texts go through at once, as a
  <em>batch</em>.
</p>
<PyTorch
  code={`
    tokens, positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
    x = tokens(ids) + positions.weight  # [batch, context, width]
  `}
/>
<h2>Heads</h2>
<p>
  A <em>linear layer</em> multiplies each vector by a matrix of weights, and may add a vector, the <em>bias</em>. Three
  of them make the queries, keys and values. One softmax gives a token only one mixture, so each vector is cut into
  equal parts, and each part does attention by itself. That is a <em>head</em>: one can follow the grammar while another
  follows the names. A fourth linear layer mixes their results.
</p>
<PyTorch
  code={`
    query, key, value, out = (nn.Linear(width, width, bias=False) for _ in range(4))
    def attention(x):
        split = lambda y: y.view(batch, context, heads, -1).transpose(1, 2)
        q, k, v = split(query(x)), split(key(x)), split(value(x))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return out(mixed.transpose(1, 2).reshape(x.shape))
  `}
/>
<h2>MLP and residual stream</h2>
<p>
  Attention moves information between tokens. The <em>MLP</em>, or multilayer perceptron, then works on each token
  alone: a linear layer up to four times the width, an activation function, and a linear layer back down.
</p>
<p>
  Neither replaces a token's vector. Each reads a normalized copy, and <em>adds</em> its result. The running sum is the
  <em>residual stream</em>. An addition passes a gradient back unchanged, so even the first layer of a deep model
  learns. Attention and an MLP make one <em>block</em>, and a large model stacks dozens.
</p>
<PyTorch
  code={`
    up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
    norms = [nn.RMSNorm(width) for _ in range(3)]
    x = x + attention(norms[0](x))
    x = x + down(F.relu(up(norms[1](x))))
  `}
/>
<h2>Logits</h2>
<p>
  A last linear layer gives a score to each token of the vocabulary. It is called the <em>output head</em>, though it
  has nothing to do with attention's heads. Its scores are the <em>logits</em>, and softmax turns them into
  probabilities. The loss is the <em>cross-entropy</em>: the mean of <Formula tex={String.raw`-\ln p`} />, where
  <Formula tex="p" /> is the probability given to the token that really came next. So the targets are the inputs, moved
  along by one.
</p>
<PyTorch
  code={`
    head = nn.Linear(width, vocabulary)
    logits = head(norms[2](x))  # [batch, context, vocabulary]
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
  `}
/>
<h2>Train it</h2>
<p>
  An <em>optimizer</em> turns gradients into changes of the weights, once in each <em>step</em>. The usual one,
  <em>AdamW</em>, is gradient descent that sizes each weight's change from two running averages, of its gradient and of
  that gradient's square. Those averages are the <em>optimizer state</em>.
</p>
<PyTorch
  code={`
    # model is an nn.Module that holds all the layers above.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()  # or the next gradients would be added to these
  `}
/>
<p>
  Here is all of it. An <code>nn.Module</code> collects the parameters of its layers, and <code>compile</code> records a
  function's graph once, to replay it at each call. This GPT learns to write four digits backwards. It is then tried on
  numbers that it has never seen, and takes the likeliest token each time, which is <em>greedy decoding</em>.
</p>
<Cell name="example" label="A GPT that reverses digits" />
<p>
  The loss cannot reach 0: three of the eight targets are random digits, which leaves
  <Formula tex={String.raw`\frac38 \ln 10 = 0.86`} />. In the maps, look at the last four rows. Each looks back at the
  digit that it must write next, and nobody told it to. Delete the line of <code>forward</code> that adds the MLP, and
  it still learns, because this task only moves digits. <a href={route.to("inside")}>Look inside</a> shows the same maps
  for a model of text.
</p>
<Exercise>
  <p>
    Llama's MLP is <em>SwiGLU</em>. It has a third linear layer, the <em>gate</em>, whose output goes through SiLU and
    multiplies that of <code>up</code>, element by element. Write it, with its addition to the residual stream. Here
    <Formula tex="n" /> is the normalized <Formula tex="x" />:
  </p>
  <Formula block tex={String.raw`x + \text{down}\big(\text{SiLU}(\text{gate}(n)) \cdot \text{up}(n)\big)`} />
  {#snippet hint()}
    Keep <code>norm.forward(x)</code> in a variable, since <code>gate</code> and <code>up</code> both read it. Use
    <code>silu()</code> and <code>mul</code>, and add the result to the <code>x</code> that was not normalized.
  {/snippet}
</Exercise>
