// Show a bentwood node's text on the node, once it has run.
import { app } from "../../scripts/app.js";

app.registerExtension({
  name: "bentwood.shown",
  beforeRegisterNodeDef(nodeType, definition) {
    if (!definition.name.startsWith("Bentwood")) return;
    const onExecuted = nodeType.prototype.onExecuted;
    nodeType.prototype.onExecuted = function (message) {
      onExecuted?.apply(this, arguments);
      if (!message?.bentwood) return;
      if (!this.bentwoodText) {
        this.bentwoodText = document.createElement("textarea");
        this.bentwoodText.readOnly = true;
        this.bentwoodText.className = "comfy-multiline-input bentwood-shown";
        const widget = this.addDOMWidget("shown", "text", this.bentwoodText, { serialize: false });
        widget.serialize = false;
      }
      this.bentwoodText.value = message.bentwood.join("\n");
    };
  },
});
