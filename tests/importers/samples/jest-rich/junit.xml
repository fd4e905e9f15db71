<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="4" failures="1" errors="0" time="2.187">
  <testsuite name="the model" errors="0" failures="1" skipped="1" timestamp="2027-01-04T18:26:28" time="1.522" tests="4">
    <testcase classname="the model doubles 0" name="the model doubles 0" time="0.158">
    </testcase>
    <testcase classname="the model doubles 1" name="the model doubles 1" time="0.159">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: &quot;2&quot;
Received: &quot;No idea&quot;
    at toBe (/project/double.test.js:8:26)
    at processTicksAndRejections (node:internal/process/task_queues:103:5)</failure>
    </testcase>
    <testcase classname="the model doubles 2" name="the model doubles 2" time="0.063">
    </testcase>
    <testcase classname=" later" name=" later" time="0">
      <skipped/>
    </testcase>
    <testcase classname=" some day" name=" some day" time="0">
    </testcase>
  </testsuite>
</testsuites>