-- Asks for random sources from a CSV file of links whose first column is the source.
-- usage: wrk -t1 -c64 -d10s --latency -s tuning/wrk.lua http://127.0.0.1:8080 -- links.csv

local requests = {}

function init(args)
  for line in io.lines(args[1]) do
    local source = line:match("^/?([^,]+),")
    if source and source ~= "source" then
      requests[#requests + 1] = wrk.format("GET", "/" .. source)
    end
  end
  assert(#requests > 0, "no sources in " .. args[1])
end

function request()
  return requests[math.random(#requests)]
end

-- Prints the same line as yardstick/load: requests, seconds, p99 in microseconds, and errors.
function done(summary, latency) -- luacheck: globals done
  local errors = 0
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  print(summary.requests, summary.duration / 1e6, latency:percentile(99), errors)
end
