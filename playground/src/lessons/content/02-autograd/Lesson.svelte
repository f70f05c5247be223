<script lang="ts" module>
  export const title = "Inside the autograd";
  export const summary = "Read the three files that differentiate everything, and add an operation of your own.";
</script>

<script lang="ts">
  import backward from "../../../../../src/autograd/backward.ts?raw";
  import graph from "../../../../../src/autograd/graph.ts?raw";
  import tensor from "../../../../../src/autograd/tensor.ts?raw";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import Listing from "../../page/Listing.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  An <em>autograd</em> is the part of a library that finds gradients. Computing the loss is the <em>forward pass</em>.
  The <em>backward pass</em>, or <em>backpropagation</em>, then goes from the loss back to the parameters by the
  <em>chain rule</em>: the slope of a chain of functions is the product of their slopes. If an operation made
  <Formula tex="y" /> from <Formula tex="x" />, it needs only one thing to do its part: the gradient that reached
  <Formula tex="y" />, which the code calls <code>dy</code>.
</p>
<Formula
  block
  tex={String.raw`\frac{\partial L}{\partial x} = \frac{\partial L}{\partial y} \cdot \frac{\partial y}{\partial x}`}
/>
<p>
  These are the files that this page runs, as they are. Start with <code>record</code>, which gives a result an
  <em>origin</em>: a function from <code>dy</code> to the inputs' gradients.
</p>
<PyTorch
  code={`
    y = x.sin()  # its origin is y.grad_fn
    (dx,) = torch.autograd.grad(y, x, dy)  # dy * x.cos()
  `}
/>
<Listing label="src/autograd/tensor.ts" code={tensor} wide />
<p>
  <code>backward</code> calls the origins from the latest to the earliest. When a tensor was used twice,
  <code>send</code> adds its two gradients. No operation is named anywhere in that loop.
</p>
<Listing label="src/autograd/backward.ts" code={backward} wide open />
<p>
  Gradients are ordinary tensors in the same graph. <code>nodesFor</code> keeps only the <em>nodes</em>, the graph's
  operations, that a result needs, so a gradient that nobody reads costs the GPU nothing.
</p>
<Listing label="src/autograd/graph.ts" code={graph} wide />
<h2>An operation of your own</h2>
<p>
  <code>detach()</code> hides a computation from the autograd, and <code>record</code> supplies the derivative in its
  place. The prints show the order of the calls. (<code>shadergrad/internal</code> is this page's door to parts that the
  npm package does not export.)
</p>
<Cell name="example" label="A cube and its derivative" />
<PyTorch
  code={`
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x
        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            return dy * 3 * x * x
    torch.autograd.gradcheck(Cube.apply, x.double())  # tests the derivative
  `}
/>
<Exercise>
  <p>
    Softplus, <Formula tex={String.raw`y = \ln(1 + e^x)`} />, is a smooth ReLU. Write its backward function. The check
    compares it with <em>finite differences</em>, <Formula tex="(f(x + h) - f(x - h)) / (2h)" /> for a small
    <Formula tex="h" />, which is how every derivative should be tested. You will meet the <em>sigmoid</em>,
    <Formula tex={String.raw`\sigma(x) = 1 / (1 + e^{-x})`} />, an S-shaped curve that squeezes any number to between 0
    and 1.
  </p>
  {#snippet hint()}
    The slope is <Formula tex="e^x / (1 + e^x)" />, which is the sigmoid, <code>x.sigmoid()</code>. The chain rule
    multiplies it by <code>dy</code>.
  {/snippet}
</Exercise>
