<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="8" failures="1" errors="0" time="3.469">
  <testsuite name="the model" errors="0" failures="1" skipped="0" timestamp="2027-01-04T18:24:51" time="2.439" tests="8">
    <testcase classname="the model doubles 0" name="the model doubles 0" time="0.132">
    </testcase>
    <testcase classname="the model doubles 1" name="the model doubles 1" time="0.174">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: &quot;2&quot;
Received: &quot;No idea&quot;
    at toBe (/project/double.test.js:8:26)
    at processTicksAndRejections (node:internal/process/task_queues:103:5)</failure>
    </testcase>
    <testcase classname="the model doubles 2" name="the model doubles 2" time="0.084">
    </testcase>
    <testcase classname="the model doubles 3" name="the model doubles 3" time="0.062">
    </testcase>
    <testcase classname="the model doubles 4" name="the model doubles 4" time="0.057">
    </testcase>
    <testcase classname="the model doubles 5" name="the model doubles 5" time="0.028">
    </testcase>
    <testcase classname="the model doubles 6" name="the model doubles 6" time="0.019">
    </testcase>
    <testcase classname="the model doubles 7" name="the model doubles 7" time="0.031">
    </testcase>
  </testsuite>
</testsuites>