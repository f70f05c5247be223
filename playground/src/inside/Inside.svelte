<h1>Inside</h1>
