"""A small, valid file of each kind that actline parses."""

import json


def _json(document):
    return json.dumps(document, indent=1)


_REGION = {"ranges": [{"start": 1, "end": 9}], "timelinelabels": ["cut"]}
_RESULTS = [
    {"type": "timelinelabels", "from_name": "steps", "value": _REGION},
    {"type": "labels", "from_name": "sound", "value": {"start": 1.5, "end": 3, "labels": ["mix"]}},
]
_OBSERVATION = {
    "type": "MEDIA",
    "file": {"1": ["a.mp4", "b.mp4"], "2": []},
    "media_info": {
        "length": {"a.mp4": 3.0, "b.mp4": 9.0},
        "offset": {"1": 0},
        "media_creation_time": {"a.mp4": 1.7e9, "b.mp4": 1.8e9, "c.mp4": 0},
    },
    "time offset": 0.5,
    "media_creation_date_as_offset": True,
    "observation time interval": [0, 0],
    "events": [
        [1.0, "Ann", "cut", "", ""],
        [2, "Ann", "drop", "", ""],
        [4.5, "Ann", "cut", "", ""],
    ],
}
_TASK = "<id>{}</id><name>t{}</name><size>9</size><stop_frame>8</stop_frame><source>a.mp4</source>"

DATAVYU = "#4\nh (MATRIX,true,)-a|NOMINAL,b|TEXT\n00:00:01:200,00:00:04:500,(cut,x\\,y)\n"

ANNOTATIONS = {
    "table.csv": "video,tier,start,end,label\na,h,0,4.5,cut\na,h,4,1:02.5,mix\nb,h,9,9,drop\n",
    "units.csv": 'Title\nstart;duration;step\nms;ms;\n0;1 250,5;"a;b"\n2000;10;mix\nTotal;;\n',
    "frames.csv": "start_frame,end_frame,label\n1,20,cut\n21,40,mix\n",
    "codes.csv": "in,out,name\n00:00:01:01,00:00:02;00,cut\n",
    "points.csv": "time,label\n1.5,cut\n0:04,mix\n",
    "labels.txt": "cut\ncut\ncut\nmix\nmix\n",
    "mstcn": "### Frame level recognition: ###\ncut cut mix",
    "audacity.txt": "0.5\t1.5\tcut\n\\\t100.0\t200.0\n2.0\t2.0\tdrop\n",
    "cholec.txt": "0\tcut\n25\tcut\n50\tmix\n",
    "phases.txt": "Frame\tPhase\n0\tcut\n1\tmix\n",
    "breakfast.txt": "1-30 SIL \n31-40 cut \n",
    "jigsaws.txt": "80 219 G1\n220 300 G2\n",
    "salads.txt": "1000000 3000000 cut_core\n1000000 4000000 mix\n",
    "one-hot.csv": ",speed,cut,mix\n0,0.5,1,0\n1,0.7,-1,-1\n2,0.1,0,1\n",
    "epic.csv": "video_id,start_timestamp,stop_timestamp,verb,noun,narration\n"
    "P1,00:00:01.00,00:00:02.50,cut,egg,cut egg\n",
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\ncut\n\n2\n00:00:03,000 --> 00:00:04,000\nmix\n",
    "a.vtt": "WEBVTT\n\nNOTE x\n\nid\n00:01.000 --> 00:02.000 align:start\n<v A>cut &amp; mix\n",
    "elan-tab.txt": '"#file:///a.mp4 -- offset: 0, ms per sample: 40.0"\n\n'
    "T\t\t00:00:01.000\t1.0\t00:00:02.520\t2.52\t00:00:01.520\t1.52\tcut\ta.eaf\n"
    "T\t\t00:00:03.000\t3.0\t00:00:04.000\t4.0\t00:00:01.000\t1.0\tmix\ta.eaf\n",
    "elan-titled.txt": "Begin Time - msec\tDuration - msec\tT\tFile\n1000\t1520\tcut\ta.eaf\n",
    "tabular.csv": "Observation id,a\nPlayer #1,a.mp4\nTime offset (s),0.5\n\n"
    "Time,Subject,Behavior,Modifier 1,Status\n1,A,cut,,START\n2,A,drop,x,POINT\n3,A,cut,,STOP\n",
    "aggregated.tsv": "Observation id\tMedia file\tBehavior\tBehavior type\tStart (s)\tStop (s)\n"
    "a\ta.mp4\tcut\tSTATE\t1.0\t2.5\nb\tb.mp4\tdrop\tPOINT\t3\t3\n",
    "via.csv": '# ATTRIBUTE = {"1":{"aname":"steps","type":4,"options":{"0":"cut"}}}\n'
    "# CSV_HEADER = id,file_list,temporal_coordinates,spatial_coordinates,metadata\n"
    '"m","[""a.mp4""]","[1,2.5]","[]","{""1"":""0""}"\n',
    "studio.csv": "annotation_id,lead_time,id,video,steps\n"
    '1,2.5,7,a.mp4,"[{""start"":1,""end"":2,""labels"":[""cut""]}]"\n',
    "unnamed.csv": "wer;von;bis;was\nAnn;0;4,5;cut\nAnn;4,5;12;mix\nBob;12;20;cut\n",
    "headerless.csv": "0,4.5,cut\n4.5,1:02,mix\n",
    "dated.csv": "start,end,step\n2024-05-01 10:00:03,01/05/2024 12:00:09.5+02:00,cut\n",
    "clocks.csv": "start (mm:ss:ff),end (hh:mm),label\n00:04:01,0:15,cut\n",
    "starts.csv": "VideoID;FrameNo;Phase\n11;50;1\n11;200;2\n12;25;1\n",
    "solomon.csv": "Time,Zone,Behaviour\n0,,\n0.2,a,cut\n0.4,a,cut\n0.6,b,mix\n",
    "binary.csv": "time,cut,mix\n0.0,0,0\n0.1,1,0\n0.2,0,1\n0.3,0,1\n0.4,0,0\n0.5,2,0\n0.6,0,0\n",
    "simba.csv": "scorer,cut,Nose_x,Probability_cut,mix\n0,1,5.5,0.9,0\n1,0,6,0,1\n",
    "noldus.csv": "Video file,a.mp4\nRecording time,Subject,Behavior,Event\ns,,,\n"
    "1,A,cut,state start\n3,A,cut,state stop\n",
    "datavyu.csv": "h.ordinal,h.onset,h.offset,h.act,h.hand,\n0,1200,4500,cut,<hand>,\n",
    "datavyu-db.csv": DATAVYU,
    "a.annot": "Bento annotation file\nMovie file(s): a.seq\nAnnotation start frame: 1\n"
    "Annotation framerate: 30.0\n\nCh1----------\n>cut\nStart\tStop\tDuration\n1\t2.5\t1.53\n",
    "a.TextGrid": 'File type = "ooTextFile"\nObject class = "TextGrid"\nxmin = 0\n4 <exists> 2\n'
    '"IntervalTier" "h" 0 4 2\nintervals [1]: 0 1.5 "cut"\n1.5 4 ""\n'
    '"TextTier" "p" 0 4 1 2 "drop"\n',
    "series.json": _json(
        [{"id": 1, "csv": "/a.csv", "l": [{"start": 0, "end": 2.5, "timeserieslabels": ["cut"]}]}]
    ),
    "a.eaf": """<ANNOTATION_DOCUMENT>
<HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///a.mp4" TIME_ORIGIN="10"/></HEADER>
<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="0"/>
<TIME_SLOT TIME_SLOT_ID="t2"/>
<TIME_SLOT TIME_SLOT_ID="t3" TIME_VALUE="4000"/>
<TIER TIER_ID="steps"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2"/>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a2" TIME_SLOT_REF1="t2" TIME_SLOT_REF2="t3"/>
</ANNOTATION></TIER>
<TIER TIER_ID="parts"><ANNOTATION>
<REF_ANNOTATION ANNOTATION_ID="a3" ANNOTATION_REF="a1" PREVIOUS_ANNOTATION="a4"/>
<REF_ANNOTATION ANNOTATION_ID="a4" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>cut</ANNOTATION_VALUE></REF_ANNOTATION>
</ANNOTATION></TIER></ANNOTATION_DOCUMENT>""",
    "cvat.xml": f"""<annotations><meta><project><tasks>
<task>{_TASK.format(1, 1)}<frame_filter>step=2</frame_filter></task>
<task>{_TASK.format(2, 2)}</task>
</tasks></project></meta>
<track id="0" label="cut" task_id="1">
<box frame="0" outside="0"><attribute name="step">mix</attribute></box>
<box frame="4" outside="1"/>
</track>
<image id="19" task_id="2"><tag label="mix"/></image>
</annotations>""",
    "a.boris": _json(
        {
            "behaviors_conf": {
                "0": {"code": "cut", "type": "State event"},
                "1": {"code": "drop", "type": "Point event"},
            },
            "observations": {"a": _OBSERVATION, "b": _OBSERVATION | {"file": {"1": ["c.mp4"]}}},
        }
    ),
    "via.json": _json(
        {
            "attribute": {"1": {"aname": "steps", "type": 2, "options": {"0": "cut"}}},
            "file": {"1": {"fname": "a.mp4", "src": ""}},
            "view": {"1": {"fid_list": [1]}},
            "metadata": {"m": {"vid": "1", "z": [1, 2.5], "xy": [], "av": {"1": "0"}}},
        }
    ),
    "studio.json": _json(
        [{"id": 1, "data": {"video": "/a.mp4", "fps": 24}, "annotations": [{"result": _RESULTS}]}]
    ),
    "studio-min.json": _json([{"id": 1, "video": "/data/?d=a.mp4", "steps": [_REGION]}]),
    "activitynet.json": _json(
        {"database": {"v_a": {"annotations": [{"segment": [1, "2.5"], "label": "cut"}]}}}
    ),
    "own.json": _json(
        {
            "format_version": 1,
            "recording": "a",
            "media": ["a.mp4"],
            "duration": 9.0,
            "tracks": {
                "steps": {
                    "segments": [{"start": 0, "end": 4.5, "label": "cut"}],
                    "tags": [{"time": 6, "label": "drop"}],
                }
            },
        }
    ),
}
TICKS = "1000000\n2000000\n3000000\n4000000\n"  # for salads.txt

FEATURES = {
    "plain.txt": "# by numpy\n0.5 1e3\n-2 nan\n3 4\n",
    "fisher.txt": "1\t0.5\t2\n2\t0.7\t3\n4\t0.1\t1\n5\t0\t0\n",
    "named.csv": ",frame,t,x\n0,0,0.0,7\n1,1,0.1,\n2,3,0.3,9\n",
    "timed.csv": "time;x;y\n0;1,5;2\n0,5;1.250;#N/A\n1;3;4\n",
    "pandas.csv": "0,1,2\n0,4,5\n1,6,7\n2,8,9\n",
    "single.txt": "x\n1\n\n3\n",
    "logger.csv": "Device: x\nepoch (ms),x,label\nms,g,-\n"
    + "".join(f"{1714557603000 + 97 * n},0.{n * 7 % 10},{n // 6}\n" for n in range(12)),
    "dated.csv": "when,x\n2024-05-01 23:59:59,1\n2024-05-01 23:59:59,2\n02.05.2024 00:00:00,3\n",
    "sleap.csv": "track,frame_idx,instance.score,a.x,a.y,a.score,b.x,b.y,b.score\n"
    "t0,1,1,2,3,1,4,5,1\nt1,1,1,7,8,1,,,\nt2,3,1,2,3,0.5,5,5,1\n,3,1,9,9,1,8,8,1\n",
    "animals.csv": "scorer,s,s,s,s,s,s\nindividuals,m,m,f,f,single,single\n"
    "bodyparts,a,a,a,a,box,box\ncoords,x,y,x,y,x,y\n0,1,2,3,4,5,6\n2,1,3,,,5,6\n",
    "poses.csv": "scorer,s,s,s\nbodyparts,a,a,a\ncoords,x,y,likelihood\n0,1,2,1\n1,5,6,0.2\n",
}

STREAMS = {
    "features/acc/a.csv": "time,x\n" + "".join(f"{100 + n / 4},0.{n % 7}\n" for n in range(12)),
    "features/gyro/a.csv": "frame,t_ms,y\n0,100100,1\n1,100600,2.5\n3,101600,3\n5,102600,1\n",
    "features/pulse/a.txt": "0.5\n0.7\n0.1\n",
    "annotations/a.csv": "start,end,label\n100,101,cut\n101,103,mix\n",
    "actline.toml": 'streams = "acc,gyro,pulse@1"\nclock = "time"\n'
    "columns.label = 3\nskip_bad = false\n",
}

DATASET = {
    "groundTruth/a.txt": "cut\n" * 5 + "mix\n" * 5,
    "groundTruth/b.txt": "mix\n" * 10,
    "mapping.txt": "# classes\n0 cut\n1, mix\n2 drop\n",
    "splits/train.split1.bundle": "a.txt\n# c\n",
    "splits/test.split1.bundle": "./groundTruth/b.txt\n",
    "tags.csv": "recording,time,label\na,1.5,cut\nb.mp4,0:02,drop\n",
    "actline.toml": 'format_version = 1\nfps = 2.0\nbackground = ["cut"]\ntail = "mix"\n'
    'gaps = "unlabelled"\ngroups = \'(\\w)\'\ntrack = []\npoints = "starts"\n',
    "forecasts.csv": "recording,observe,predict,start_frame,end_frame,label\n"
    "a,0.2,0.5,2,4,cut\na,0.2,0.5,4,7,mix\nb,0.3,0.1,3,4,mix\n",
}
