// Serves a scripted model through each major version of the Vercel AI SDK, at /VERSION/ENDING.
import { createServer } from "node:http";

const parts = (old, ending) => {
  const text = (piece) => ({ type: "text-delta", id: "t", [old ? "textDelta" : "delta"]: piece });
  const thought = old
    ? [{ type: "reasoning", textDelta: "Perhaps 41." }]
    : [
        { type: "reasoning-start", id: "r" },
        { type: "reasoning-delta", id: "r", delta: "Perhaps 41." },
        { type: "text-start", id: "t" },
      ];
  const call = { type: "tool-call", toolCallId: "c", toolName: "add", [old ? "args" : "input"]: '{"a":1}' };
  const finish = { type: "finish", finishReason: "stop", usage: {} };
  const end = ending === "error" ? [{ type: "error", error: new Error("Overloaded") }] : [call, finish];
  return [...thought, text("It is "), text("42"), ...end];
};

const server = createServer(async (request, response) => {
  const [, version, ending] = request.url.split("/");
  const { streamText, simulateReadableStream, jsonSchema } = await import(`ai${version}`);
  const old = version === "4";
  const stream = simulateReadableStream({ chunks: parts(old, ending) });
  const schema = jsonSchema({ type: "object" });
  const result = streamText({
    model: { specificationVersion: old ? "v1" : "v2", doStream: async () => ({ stream, rawCall: {} }) },
    prompt: "question",
    tools: { add: { parameters: schema, inputSchema: schema } },
    onError() {},
  });
  if (old) result.pipeDataStreamToResponse(response, { sendReasoning: true });
  else result.pipeUIMessageStreamToResponse(response);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
