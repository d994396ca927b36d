-- Sends the requests in the files that follow "--" in turn, and prints totals that a program can read.
local requests, turn = {}, 0

function init(files)
  for i, name in ipairs(files) do
    requests[i] = assert(io.open(name, "rb")):read("*a")
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary)
  local errors = summary.errors
  print(string.format("totals: %.0f %.0f %.0f %.0f", summary.requests, summary.bytes, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
