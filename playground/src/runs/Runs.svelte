<h1>Runs</h1>
