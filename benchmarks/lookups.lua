-- wrk script: METHOD COUNT TOKEN [once]. Asks for random keys among COUNT, or for each of them once.
local requests, at, once = {}, 0, false

function init(args)
    local headers = { Authorization = "Bearer " .. args[3], ["Content-Type"] = "application/json" }
    once = args[4] == "once"
    for n = 1, tonumber(args[2]) do
        if args[1] == "GET" then
            requests[n] = wrk.format("GET", "/v1/winners/polynomial/N=" .. n, headers)
        else
            local body = '{"set":"polynomial","inputs":{"x":{"shape":[' .. n .. '],"dtype":"float32"}}}'
            requests[n] = wrk.format("POST", "/v1/tune", headers, body)
        end
    end
end

function request()
    at = once and at % #requests + 1 or math.random(#requests)
    return requests[at]
end

function done(summary, latency)
    local errors = summary.errors
    local failed = errors.status + errors.read + errors.write + errors.connect
    print(summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, failed)
end
