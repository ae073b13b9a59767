// Tells JupyterLab that a cell of CUDA is C++, which gives it colours, indentation and comments.
addEventListener("load", async () => {
  const CUDA_MAGIC = /^\s*%%(cuda|exercise)\b/;
  const CPP = "text/x-c++src";

  function watchCell(cell, notebook) {
    const update = () => {
      if (CUDA_MAGIC.test(cell.sharedModel.getSource())) cell.mimeType = CPP;
      else if (cell.mimeType === CPP) cell.mimeType = notebook.codeMimetype;
    };
    cell.contentChanged.connect(update);
    // A kernel that starts sets every cell's language. The editor has to hear of that first.
    cell.mimeTypeChanged.connect(() => setTimeout(update));
    update();
  }

  const watched = new WeakSet();
  function watchNotebook(notebook) {
    const watchNewCells = () => {
      for (const cell of notebook.model?.cells ?? []) {
        if (cell.type !== "code" || watched.has(cell)) continue;
        watched.add(cell);
        watchCell(cell, notebook);
      }
    };
    if (watched.has(notebook)) return;
    watched.add(notebook);
    notebook.modelContentChanged.connect(watchNewCells);
    watchNewCells();
  }

  while (!window.jupyterapp) await new Promise((resolve) => setTimeout(resolve, 100));
  const { shell, restored } = window.jupyterapp;
  const watchOpenNotebooks = () => {
    for (const { content } of shell.widgets("main")) {
      if (content?.hasClass?.("jp-Notebook")) watchNotebook(content);
    }
  };
  shell.layoutModified.connect(watchOpenNotebooks);
  restored.then(watchOpenNotebooks);
});
